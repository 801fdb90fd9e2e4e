"""Every setting, with its type, range, default and meaning. The manual lists them from here."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

MAX_SIZE = 1 << 22  # numbers in one observation or action
MAX_WIDTH = 8192
MAX_LAYERS = 16
MAX_HISTORY = 256
MAX_TEACHERS = 1024
NO_BUDGET = 10**12  # steps, which no search spends

Count = Annotated[int, Meta(ge=1, le=10**12)]
CountOrZero = Annotated[int, Meta(ge=0, le=10**12)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
NonNegative = Annotated[float, Meta(ge=0, le=1e12)]
Widths = Annotated[
    tuple[Annotated[int, Meta(ge=1, le=MAX_WIDTH)], ...], Meta(max_length=MAX_LAYERS)
]
Activation = Literal[
    "tanh", "relu", "elu", "silu", "leaky_relu", "selu", "gelu", "gelu_tanh", "sigmoid", "softplus",
    "softsign", "mish", "identity",
]  # fmt: skip
Schedule = Literal["constant", "linear", "middle_drop", "double_linear_con", "double_middle_drop"]
# It is safe as the name of a folder, of a column and, with underscores, of a C macro.
CASE_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
CaseName = Annotated[str, Meta(pattern=rf"\A{CASE_NAME}\Z")]
Cell = Literal["gru", "lstm"]
Backend = Literal["auto", "serial", "processes"]
Table = dict[str, Any]
Wrapper = str | Table


def doc(text: str) -> Meta:
    return Meta(description=text)


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of config.toml."""


class PolicySettings(Section, frozen=True):
    hidden: Annotated[Widths, doc("Widths of the hidden layers; `0` or `[]` is linear.")] = (64, 64)
    activation: Annotated[
        Activation,
        doc("The hidden layers' activation. The fused kernels serve tanh, relu, elu and silu."),
    ] = "tanh"
    sigma: Annotated[
        Literal["shared", "state"],
        doc("The Gaussian's σ: `shared` by all states, or computed from the `state`."),
    ] = "shared"
    initial_log_sigma: Annotated[
        float,
        Meta(ge=-10, le=10),
        doc("The initial ln σ, in units where the action box spans −1 to 1."),
    ] = -0.5
    normalize: Annotated[bool, doc("Standardise observations by their running statistics.")] = True
    history: Annotated[
        int,
        Meta(ge=0, le=MAX_HISTORY),
        doc(
            "How many earlier steps' observations and actions are inputs too; of an image, frames."
        ),
    ] = 0
    memory: Annotated[Literal["none", Cell], doc("The recurrent cell before the layers.")] = "none"
    memory_size: Annotated[
        int,
        Meta(ge=0, le=MAX_WIDTH),
        doc("The recurrent cell's width; 0 is the first hidden layer's, or 4 if there is none."),
    ] = 0
    covariance: Annotated[
        Literal["diagonal", "full"],
        doc("The covariance of a teacher's Gaussian. `full` lets actions correlate."),
    ] = "diagonal"
    encoder: Annotated[
        Literal["auto", "cnn", "none"],
        doc("The image encoder. `auto` takes a CNN for a uint8 image with sides of 8 or more."),
    ] = "auto"
    channels: Annotated[Widths, doc("Channels of each convolution.")] = (16, 32, 32)
    kernels: Annotated[
        Widths, doc("Each convolution's side, up to its map's. Empty: about twice its stride.")
    ] = ()
    strides: Annotated[
        Widths, doc("Each convolution's stride. Empty: 4 on a map of 64 pixels or more, else 2.")
    ] = ()


class SensorSettings(Section, frozen=True):
    observe: Annotated[
        str, doc("What the student sees: indices, ranges such as `0:8`, Dict keys. Empty: all.")
    ] = ""
    without: Annotated[str, doc("What it does not see, written in the same way.")] = ""
    noise: Annotated[
        tuple[NonNegative, ...],
        doc("σ of Gaussian observation noise, in raw units: one number, or one for each input."),
    ] = ()
    delay: Annotated[
        int, Meta(ge=0, le=MAX_HISTORY), doc("Steps by which the student's observations are late.")
    ] = 0


class ObservationSettings(Section, frozen=True):
    """For a teacher. In a simulator with rsl_rl's interface, the defaults are its usual groups."""

    actor: Annotated[str, doc("What the actor sees, written as for `--observe`. Empty: all.")] = ""
    critic: Annotated[str, doc("What the critic sees. Empty: what the actor's network does.")] = ""


class RandomizeSettings(Section, frozen=True):
    mass: Annotated[
        float,
        Meta(ge=0, lt=1),
        doc("Each MuJoCo episode scales each body's mass by a uniform factor within 1 ± this."),
    ] = 0.0
    friction: Annotated[
        float,
        Meta(ge=0, lt=1),
        doc("Each MuJoCo episode scales all sliding friction by one factor within 1 ± this."),
    ] = 0.0


Auto = Literal["auto"]
Rise = Annotated[float, Meta(ge=0, le=0.4)]
Degrees = Annotated[float, Meta(ge=0, le=35)]


class RobustSettings(Section, frozen=True):
    """A size of 0 leaves that disturbance out. `auto` is about the most the teacher copes with."""

    enabled: Annotated[
        bool, doc("Train and score under disturbances: `--robust`. A task file's default is true.")
    ] = False
    push: Annotated[
        Annotated[float, Meta(ge=0, le=100)] | Auto,
        doc("MuJoCo: the change in the base's velocity, in m/s, in a random horizontal direction."),
    ] = "auto"
    push_seconds: Annotated[Positive, doc("The time between pushes.")] = 2.0
    mass: Annotated[
        Annotated[float, Meta(ge=0, lt=1)] | Auto,
        doc("MuJoCo: an episode multiplies all masses by 1 + this, or by 1 − this."),
    ] = "auto"
    friction: Annotated[
        Annotated[float, Meta(ge=0, lt=1)] | Auto,
        doc("MuJoCo: an episode multiplies all sliding friction by 1 + this, or by 1 − this."),
    ] = "auto"
    delay: Annotated[
        Annotated[float, Meta(ge=0, le=MAX_HISTORY)] | Auto,
        doc("Steps by which actions are late. 0.25 makes a quarter of them one step late."),
    ] = "auto"
    action_noise: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | Auto,
        doc(
            "σ of Gaussian noise on actions, in half-widths of their box (unbounded: in their own "
            "units). For discrete actions, the chance of a random one."
        ),
    ] = "auto"
    sensor_noise: Annotated[
        NonNegative | Auto, doc("σ of Gaussian noise on observations, in units of `sensor_sigma`.")
    ] = "auto"
    sensor_sigma: Annotated[
        tuple[NonNegative, ...],
        doc(
            "Your sensors' σ: one number, or one for each element of the observation. Empty: the "
            "task file's `noise`, or else each element's σ over the teacher's episodes."
        ),
    ] = ()
    standing: Annotated[
        Annotated[float, Meta(ge=0, le=100)] | Auto,
        doc("Task files: the command is zero, and the robot gets pushes of this many m/s."),
    ] = "auto"
    reversing: Annotated[
        Share | Auto,
        doc("Task files: it starts, reverses and stops, at up to this share of its top speeds."),
    ] = "auto"
    slope: Annotated[Degrees | Auto, doc("Task files: a slope up or down, in degrees.")] = "auto"
    rough: Annotated[
        Rise | Auto, doc("Task files: blocks of random heights up to this, in metres.")
    ] = "auto"
    stairs_up: Annotated[Rise | Auto, doc("Task files: each step's rise, in metres.")] = "auto"
    stairs_down: Annotated[Rise | Auto, doc("Task files: each step's drop, in metres.")] = "auto"
    share: Annotated[
        float,
        Meta(gt=0, le=1),
        doc("The chance that a training episode has each of `push` to `sensor_noise`."),
    ] = 0.4
    anticipation: Annotated[
        Share,
        doc(
            "A late action's label is the teacher's this share of the delay later, which teaches "
            "the student to act ahead. 0 takes the teacher's in the same step."
        ),
    ] = 0.5


class RolloutSettings(Section, frozen=True):
    envs: Annotated[
        int, Meta(ge=1, le=65536), doc("Environments stepped together, over all ranks.")
    ] = 64
    steps: Annotated[Count, doc("Steps per environment, per iteration.")] = 32
    backend: Annotated[
        Backend,
        doc(
            "How environments are stepped. `auto` takes a batched task where there is one, else "
            "Gymnasium, in processes if a step is slow. `serial` and `processes` force Gymnasium."
        ),
    ] = "auto"
    stagger: Annotated[
        Literal["auto", "always", "never"],
        doc(
            "In a simulator with rsl_rl's interface: cut the first episodes of training short at "
            "random, as rsl_rl's `init_at_random_ep_len` does. `auto` does, unless the teacher's "
            "settings say otherwise, or the task is one of Isaac Lab's whose copies reset together."
        ),
    ] = "auto"


class OptimSettings(Section, frozen=True):
    lr: Annotated[Positive, doc("Adam's learning rate.")] = 3e-4
    schedule: Annotated[Schedule, doc("How `lr` changes over the run.")] = "linear"
    epochs: Annotated[
        Count,
        doc(
            "Epochs per iteration. An epoch has as many minibatches as cover one rollout; "
            "a student draws them from its whole buffer."
        ),
    ] = 10
    minibatch: Annotated[Count, doc("Samples per gradient step, over all ranks.")] = 64
    sequence: Annotated[
        int, Meta(ge=1, le=4096), doc("Sequence length for backpropagation through time.")
    ] = 16
    eps: Annotated[Positive, doc("Adam's ε.")] = 1e-8
    max_grad_norm: Annotated[
        NonNegative, doc("Each network's gradient is scaled down to this norm; 0 is no limit.")
    ] = 0.5
    weight_decay: Annotated[
        NonNegative, doc("Adds this × ½‖weights‖² to each network's loss; never biases or σ.")
    ] = 0.0
    fused: Annotated[bool, doc("Use the compiled kernels where they apply.")] = True


class PpoSettings(Section, frozen=True):
    gamma: Annotated[Share, doc("Discount γ.")] = 0.99
    gae_lambda: Annotated[Share, doc("λ of generalised advantage estimation.")] = 0.95
    returns: Annotated[
        Literal["gae", "plain"],
        doc("The critic's targets: from GAE, or `plain` discounted returns."),
    ] = "gae"
    clip: Annotated[Positive, doc("Clip range of the probability ratio.")] = 0.2
    clip_schedule: Annotated[Schedule, doc("How `clip` changes over the run.")] = "constant"
    value_clip: Annotated[
        NonNegative, doc("Clip range of a value's change in one update; 0 is no clipping.")
    ] = 0.0
    entropy_weight: Annotated[NonNegative, doc("Weight of the entropy bonus.")] = 0.0
    value_weight: Annotated[Positive, doc("Weight of the critic's squared error.")] = 0.25
    critic_hidden: Annotated[Widths, doc("Widths of the critic's hidden layers.")] = (64, 64)
    critic_lr: Annotated[NonNegative, doc("The critic's learning rate; 0 is `optim.lr`.")] = 0.0
    critic_epochs: Annotated[
        CountOrZero, doc("The critic's epochs per iteration; 0 is `optim.epochs`.")
    ] = 0
    shared_trunk: Annotated[
        bool, doc("Make the critic a head on the actor's layers. With a CNN it always is.")
    ] = False
    scale_rewards: Annotated[bool, doc("Divide rewards by the discounted return's σ.")] = True
    normalize_advantages: Annotated[bool, doc("Standardise advantages over the rollout.")] = False
    recompute_advantages: Annotated[bool, doc("Estimate advantages anew each epoch.")] = True


Weight = Annotated[float, Meta(ge=-1e12, le=1e12)]


class ShapingSettings(Section, frozen=True):
    """For a task file, in a teacher's training alone: rewards' weights, and disturbances."""

    push: Annotated[
        NonNegative, doc("Every 2 s, the base's planar velocity changes by up to ± this, in m/s.")
    ] = 0.0
    sensor_noise: Annotated[
        NonNegative, doc("An episode's sensors have up to this many times the task file's `noise`.")
    ] = 0.0
    command_seconds: Annotated[
        NonNegative, doc("The command changes at least this often; 0 leaves it to the task file.")
    ] = 0.0
    action_rate: Annotated[Weight, doc("Weight of the action's squared change in one step.")] = 0.0
    torque: Annotated[Weight, doc("Weight of the joints' squared torques.")] = 0.0
    bounce: Annotated[Weight, doc("Weight of the base's squared vertical velocity.")] = 0.0
    roll_pitch_rate: Annotated[Weight, doc("Weight of its squared roll and pitch rates.")] = 0.0
    tilt: Annotated[Weight, doc("Weight of the squared sine of the base's tilt.")] = 0.0
    height: Annotated[Weight, doc("Weight of the squared change in the base's height.")] = 0.0
    pose: Annotated[Weight, doc("Weight of the joints' squared offsets from their defaults.")] = 0.0
    falling: Annotated[Weight, doc("The reward for a fall.")] = 0.0
    feet_air_time: Annotated[Weight, doc("Weight of the length of each foot's swing.")] = 0.0
    feet_slip: Annotated[Weight, doc("Weight of the standing feet's squared speeds.")] = 0.0
    feet_clearance: Annotated[Weight, doc("Weight of the height of each foot's swing.")] = 0.0
    gait: Annotated[Weight, doc("Weight of stepping in turn, as in a walk or a trot.")] = 0.0


class GroundSettings(Section, frozen=True):
    """For a task file, in a teacher's training. An episode's ground is of any size up to these."""

    stairs: Annotated[Rise, doc("The highest steps, up and down, in metres.")] = 0.0
    rough: Annotated[Rise, doc("The highest blocks, in metres.")] = 0.0
    slope: Annotated[Degrees, doc("The steepest slope, in degrees.")] = 0.0


class BalanceSettings(Section, frozen=True):
    mode: Annotated[
        Literal["none", "filter", "oversample", "returns"],
        doc("How to balance a batch between samples with a reward and those without."),
    ] = "none"
    waste_limit: Annotated[
        Count, doc("How many batches' worth of steps balancing may discard in one iteration.")
    ] = 10


class StartSettings(Section, frozen=True):
    policy: Annotated[
        str, doc("A run or policy file whose weights and statistics this run starts from.")
    ] = ""
    discriminator: Annotated[str, doc("A run whose discriminators this run starts from.")] = ""


class StopSettings(Section, frozen=True):
    episodes: Annotated[
        CountOrZero, doc("End after this many episodes, if before `steps`; 0 is no limit.")
    ] = 0
    iterations: Annotated[CountOrZero, doc("End after this many iterations; 0 is no limit.")] = 0
    seconds: Annotated[NonNegative, doc("End after this much training time; 0 is no limit.")] = 0.0


LOSSES = ("kl", "huber", "mse")
OWN_CODE = ("student.loss", "student.network")  # the settings that may name a user's function


class DistillationSettings(Section, frozen=True):
    teacher: Annotated[
        str, doc("The teacher policy. Empty: your newest, or else a pretrained one.")
    ] = ""
    case_input: Annotated[
        bool, doc("With several teachers: tell the student which case it is in, as an input.")
    ] = False
    normalizer: Annotated[
        str, doc("The teacher's `VecNormalize` file, or `none`. Empty: look beside the teacher.")
    ] = ""
    kl: Annotated[
        Literal["ts", "st"],
        doc("The KL: `ts` or `forward` is KL(teacher ‖ student); `st` or `reverse` swaps them."),
    ] = "ts"
    loss: Annotated[
        str,
        doc(
            "The distillation loss: `kl`; `huber` or `mse`, which compare a Gaussian's mean and "
            "ln σ; or your own, as `file.py:function`."
        ),
    ] = "kl"
    network: Annotated[
        str, doc("Your own network in place of the hidden layers, as `file.py:function`.")
    ] = ""
    temperature: Annotated[
        NonNegative,
        doc("Divides a discrete teacher's logits or Q-values. 0 is 0.01 for Q-values, and else 1."),
    ] = 0.0
    huber_delta: Annotated[Positive, doc("The error at which Huber's loss turns linear.")] = 0.1
    beta: Annotated[
        Share, doc("DAgger's initial β: the probability that the teacher takes a step.")
    ] = 0.0
    beta_schedule: Annotated[
        Literal["linear", "exponential", "constant"],
        doc("How DAgger's β falls. `exponential` halves it ten times, and then sets it to 0."),
    ] = "linear"
    beta_share: Annotated[
        float, Meta(gt=0, le=1), doc("The share of `steps` after which β is 0.")
    ] = 0.25
    act: Annotated[
        Literal["mean", "sample"], doc("Whether the student acts by its mean or by sampling.")
    ] = "mean"
    buffer: Annotated[
        Count, doc("Labelled states in the buffer, oldest out first. Wide states stop at 512 MiB.")
    ] = 200_000
    clip_mean: Annotated[
        bool, doc("Ignore a difference of means where both are clipped to the same action.")
    ] = True
    smoothness: Annotated[
        NonNegative,
        doc("Weight of a penalty on changing an action, in one step, by more than the teacher."),
    ] = 0.0
    reduction: Annotated[
        Literal["mean", "sum"], doc("Average the loss over the minibatch, or sum it.")
    ] = "mean"

    @property
    def has_own_loss(self) -> bool:
        return self.loss not in LOSSES

    @property
    def own_code(self) -> list[str]:
        """The names of the user's functions."""
        return [*([self.loss] if self.has_own_loss else []), *filter(None, [self.network])]


class DatasetSettings(Section, frozen=True):
    file: Annotated[str, doc("A log to clone instead of a teacher: a file, or its folder.")] = ""
    observations: Annotated[
        str, doc("The columns to observe, with commas between them; empty goes by their names.")
    ] = ""
    action_columns: Annotated[
        CountOrZero,
        doc("How many last columns of a table are the action; 0 asks its header or the `env`."),
    ] = 0
    actions: Annotated[
        Literal["auto", "continuous", "discrete"],
        doc(
            "The kind of action, where no environment says. "
            "`auto` takes a few whole numbers to be discrete."
        ),
    ] = "auto"
    one_episode: Annotated[
        bool, doc("Let a student with memory learn from a file that marks no episodes, as one.")
    ] = False
    held_out: Annotated[
        float, Meta(gt=0, lt=1), doc("The share of the data set held out to measure the error.")
    ] = 0.1


class FinetuneSettings(Section, frozen=True):
    steps: Annotated[
        CountOrZero, doc("Steps of PPO after those of distillation; in a search, of each round.")
    ] = 0
    critic_share: Annotated[
        float,
        Meta(ge=0, lt=1),
        doc("The share of fine-tuning, at its start, in which only the critic learns."),
    ] = 0.05
    kl_weight: Annotated[
        NonNegative, doc("The initial weight of the KL to the teacher; it falls linearly to 0.")
    ] = 0.05
    kl_share: Annotated[
        float, Meta(gt=0, le=1), doc("The share of fine-tuning after which the KL's weight is 0.")
    ] = 0.25
    lr: Annotated[Positive, doc("Adam's learning rate while fine-tuning.")] = 3e-4
    target_kl: Annotated[
        NonNegative,
        doc("If set, the step size adapts so that an update's KL falls linearly from this to 0."),
    ] = 0.0
    epochs: Annotated[Count, doc("PPO's epochs while fine-tuning.")] = 10
    minibatch: Annotated[Count, doc("PPO's minibatch size while fine-tuning.")] = 64
    checks: Annotated[Count, doc("Evaluations during fine-tuning; the best policy is kept.")] = 4


class SearchSettings(Section, frozen=True):
    keep: Annotated[
        float,
        Meta(gt=0, le=100),  # so that a percentage gets a refusal of its own
        doc("The score that the lower end of the 95% interval must reach."),
    ] = 0.95
    check_early_ends: Annotated[
        bool,
        doc("Fail a candidate that falls, or fails early, significantly more than its teacher."),
    ] = True
    action_rate: Annotated[
        NonNegative,
        doc("Fail a candidate whose action rate is over this many times its teacher's; 0 is any."),
    ] = 2.0
    min_success: Annotated[
        Share, doc("Fail a candidate that succeeds in a smaller share of its calm episodes.")
    ] = 0.0
    fall_penalty: Annotated[
        NonNegative,
        doc("In fine-tuning, what a fall costs beyond its lost rewards, in σ of the return."),
    ] = 0.0
    fall_gamma: Annotated[
        Share, doc("Once a candidate has fallen, fine-tuning uses this if it is above ppo.gamma.")
    ] = 0.0
    choose_inputs: Annotated[
        bool, doc("Let a candidate do without whole terms or keys, and with less history.")
    ] = True
    budget: Annotated[
        CountOrZero,
        doc("Environment steps of all the search's training and scoring; 0 follows `rounds`."),
    ] = 0
    rounds: Annotated[
        Count,
        doc("The default budget has room to train this many candidates for `finetune.steps` each."),
    ] = 22
    seconds: Annotated[
        NonNegative, doc("Stop after about this long, with the best it can confirm; 0 is never.")
    ] = 0.0
    episodes: Annotated[
        int, Meta(ge=2, le=10**6), doc("Episodes on which the search scores a candidate.")
    ] = 64
    efforts: Annotated[
        int,
        Meta(ge=1),
        doc("Passes of the search. Each begins at the best so far, and trains 25% longer."),
    ] = 3
    flash: Annotated[
        CountOrZero,
        doc("The most flash that the header may take on the target, such as `8KB`; 0 is any."),
    ] = 0
    instructions: Annotated[
        CountOrZero, doc("The most instructions for one action on the target; 0 is any.")
    ] = 0


class DistributedSettings(Section, frozen=True):
    mode: Annotated[
        Literal["auto", "allreduce", "gather"],
        doc(
            "How ranks train together. `allreduce` averages each gradient; in `gather` (DPPO), "
            "rank 0 optimises on all ranks' samples. `auto` gathers where the fused kernels apply."
        ),
    ] = "auto"
    timeout: Annotated[
        float,
        Meta(gt=0, le=10**7),
        doc("Seconds that a rank waits for the others, before the job ends."),
    ] = 300.0


class EvalSettings(Section, frozen=True):
    episodes: Annotated[
        int,
        Meta(ge=1, le=10**6),
        doc(
            "Episodes of the final evaluation. Unless you set it, a score takes more of short "
            "ones, and fewer of long ones. A search raises it to what `shrink.keep` needs."
        ),
    ] = 50
    adaptive: Annotated[
        bool,
        doc(
            "For a task file: play more episodes in the conditions whose score is near the bar, "
            "and fewer in the others. It is off where you set `episodes` alone."
        ),
    ] = True
    seed: Annotated[Seed, doc("Evaluation episode i starts as `env.reset(seed=seed + i)`.")] = 0
    floor: Annotated[
        Literal["best", "random", "idle"],
        doc("What scores 0: `random` actions, doing nothing (`idle`), or the `best` of the two."),
    ] = "best"
    check_teacher: Annotated[
        bool,
        doc("Refuse a teacher that does not beat the floor, or whose robot falls or strays."),
    ] = True
    max_steps: Annotated[
        Count,
        doc("The step at which an episode is cut off, unless the stated time limit is later."),
    ] = 10_000
    every: Annotated[
        CountOrZero,
        doc("Steps between evaluations in training, whose best policy is kept; 0 is none."),
    ] = 0


class LogSettings(Section, frozen=True):
    window: Annotated[
        int,
        Meta(ge=1, le=10**6),
        doc("How many episodes `return_mean` in the metrics averages, in the order they began."),
    ] = 100
    checkpoint_seconds: Annotated[
        NonNegative,
        doc("Time between checkpoints; longer if saving would take over a twentieth of the run."),
    ] = 15.0
    tensorboard: Annotated[bool, doc("Also write the metrics to `tensorboard/` in the run.")] = (
        False
    )
    histograms: Annotated[
        CountOrZero, doc("Iterations between TensorBoard histograms. It turns on `tensorboard`.")
    ] = 0
    keep_every: Annotated[
        CountOrZero, doc("Steps between the checkpoints kept for `resume --from`.")
    ] = 0
    video_every: Annotated[CountOrZero, doc("Steps between videos, saved in `videos/`.")] = 0


class Settings(Section, frozen=True):
    """What every training run has."""

    env: Annotated[str, doc("The environment. A student's default is its teacher's.")] = (
        "Reacher-v5"
    )
    env_kwargs: Annotated[
        Table, doc("Keyword arguments for the environment: `--set env_kwargs.g=9.8`.")
    ] = field(default_factory=dict)
    env_wrappers: Annotated[
        tuple[Wrapper, ...],
        doc(
            "Wrappers, innermost first. Each is one of Gymnasium's by name, `file.py:Wrapper`, "
            '`module:Wrapper`, or a table such as `{name = "TimeLimit", max_episode_steps = 50}`.'
        ),
    ] = ()
    assume: Annotated[
        dict[str, str],
        doc("Facts that a teacher's file or `start.policy` lacks: `--assume KEY=VALUE`."),
    ] = field(default_factory=dict)
    steps: Annotated[Count, doc("Environment steps, rounded up to whole iterations.")] = 1_000_000
    seed: Annotated[
        Seed, doc("The seed of the initial weights, the episodes and all sampling.")
    ] = 0
    threads: Annotated[
        int, Meta(ge=0), doc("Threads or worker processes, at most the CPUs available; 0 is all.")
    ] = 0
    workers: Annotated[
        int,
        Meta(ge=1, le=1024),
        doc("Processes (ranks) to start on this machine. A launcher's number overrides it."),
    ] = 1
    device: Annotated[str, doc("Where torch computes: `cpu`, `cuda`, `cuda:1`, `mps`.")] = "cpu"
    randomize: RandomizeSettings = RandomizeSettings()
    policy: PolicySettings = PolicySettings()
    rollout: RolloutSettings = RolloutSettings()
    optim: OptimSettings = OptimSettings()
    team: DistributedSettings = DistributedSettings()
    stop: StopSettings = StopSettings()
    eval: EvalSettings = EvalSettings()
    log: LogSettings = LogSettings()


class PlaySettings(Settings, frozen=True):
    """For commands that only play a policy. Its file gives the defaults of `sensors`."""

    sensors: SensorSettings = SensorSettings()
    case: Annotated[str, doc("For a student of several teachers: the one case to play.")] = ""


Scale = Annotated[float, Meta(ge=1e-20, le=1e20)]


class IntegerSettings(Section, frozen=True):
    enabled: Annotated[bool, doc("Use no floating point in C: `--integer`.")] = False
    observation_scale: Annotated[
        tuple[Scale, ...],
        doc("The real value of one count of each input, or of all. Empty: chosen for you."),
    ] = ()
    observation_offset: Annotated[
        tuple[Annotated[float, Meta(ge=-1e29, le=1e29)], ...],
        doc(
            "The real value that 0 counts stand for, in each input or in all. Empty: 0 if you "
            "give the scales, and otherwise chosen for you."
        ),
    ] = ()
    action_scale: Annotated[
        tuple[Scale, ...],
        doc("The real value of one count of each action, or of all. Empty: chosen for you."),
    ] = ()


class TargetSettings(Section, frozen=True):
    name: Annotated[
        Literal["none", "cortex-m0plus", "cortex-m4f", "cortex-m7", "rv32imc"],
        doc("The core on which the C header is measured: `--target`."),
    ] = "none"
    clock_mhz: Annotated[
        NonNegative, doc("Its clock rate, to give the least time for an action; 0 is unknown.")
    ] = 0.0


class CheckSettings(PlaySettings, frozen=True):
    """The settings that `evaluate` and `export` share."""

    robust: RobustSettings = RobustSettings()


class RobotCheckSettings(PlaySettings, frozen=True):
    terms: Annotated[
        dict[str, str], doc("What each term of a maker's config is, if distill does not know it.")
    ] = field(default_factory=dict)


class ExportSettings(CheckSettings, frozen=True):
    integer: IntegerSettings = IntegerSettings()
    target: TargetSettings = TargetSettings()


class PageSettings(Section, frozen=True):
    episodes: Annotated[
        int,
        Meta(ge=1, le=10**6),
        doc("Episodes under each disturbance, where these do not count towards the score."),
    ] = 20
    film_seconds: Annotated[
        float, Meta(ge=0, le=60), doc("The length of the film; 0 leaves it out.")
    ] = 4.0
    trial_steps: Annotated[
        CountOrZero, doc("Steps of each of the diagnosis's trainings; 0 chooses them.")
    ] = 0


class ReportSettings(Settings, frozen=True):
    robust: RobustSettings = RobustSettings()
    report: PageSettings = PageSettings()


class RecordSettings(PlaySettings, frozen=True):
    ppo: PpoSettings = PpoSettings()  # for its discount


class TeacherSettings(Settings, frozen=True):
    algo: Annotated[str, doc("The method: a built-in one by name, or `file.py:Class`.")] = "ppo"
    demos: Annotated[str, doc("A file of examples to learn from, such as reference motion.")] = ""
    mirror: Annotated[
        bool, doc("For a symmetric robot: learn from each step's left–right mirror image too.")
    ] = False
    observations: ObservationSettings = ObservationSettings()
    ppo: PpoSettings = PpoSettings()
    shaping: ShapingSettings = ShapingSettings()
    ground: GroundSettings = GroundSettings()
    balance: BalanceSettings = BalanceSettings()
    start: StartSettings = StartSettings()
    sections: dict[str, Table] = field(default_factory=dict)  # each method's own, by its name


class StudentSettings(Settings, frozen=True):
    teachers: Annotated[
        tuple[str | Table, ...],
        doc("Several teachers: files, patterns, or tables that give each its environment."),
    ] = ()
    held_out: Annotated[
        tuple[str | Table, ...],
        doc("Entries as in `teachers`, in whose environments the student is only scored."),
    ] = ()
    student: DistillationSettings = DistillationSettings()
    sensors: SensorSettings = SensorSettings()
    robust: RobustSettings = RobustSettings()
    dataset: DatasetSettings = DatasetSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    ppo: PpoSettings = PpoSettings()


class ShrinkSettings(StudentSettings, frozen=True):
    shrink: SearchSettings = SearchSettings()
    integer: IntegerSettings = IntegerSettings()
    target: TargetSettings = TargetSettings()


RewardLearning = TeacherSettings | StudentSettings  # those that have `ppo`
