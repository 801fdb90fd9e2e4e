"""The defaults of a policy that sees an image."""

from gymnasium import Space

from distill.policies.images import find_picture
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.view import view_of
from distill.settings.presets import IMAGE, STACKED_FRAMES
from distill.settings.schema import SensorSettings, Settings, Table


def image_preset(
    settings: Settings, space: Space, sensors: SensorSettings, teacher: Policy | None = None
) -> Table:
    """Empty unless the `settings`, resolved without it, give the policy convolutions."""
    picture = find_picture(space, view_of(sensors, space), settings.policy.encoder)
    if picture is None:
        return {}
    preset = next(IMAGE[kind] for kind in type(settings).__mro__ if kind in IMAGE)
    can_stack = picture.is_alone and picture.is_one_frame and settings.policy.memory == "none"
    if can_stack and not _acts_on_one_frame(teacher):
        return preset | {"policy.history": STACKED_FRAMES - 1}
    return preset


def _acts_on_one_frame(teacher: Policy | None) -> bool:
    if not isinstance(teacher, NetworkPolicy):
        return False
    image = teacher.architecture.image
    return bool(image and image.span == slice(0, teacher.observed) and not teacher.state_size)
