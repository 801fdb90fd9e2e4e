/* A robot's whole program around its header. MuJoCo stands in for the hardware.
 *
 *   distill export pretrained:quadruped --out dog.h
 *   MUJOCO=$(python -c "import mujoco; print(mujoco.__path__[0])")
 *   cc -O2 -I. -I"$MUJOCO/include" examples/quadruped_loop.c "$MUJOCO"/libmujoco.so.* \
 *       -Wl,-rpath,"$MUJOCO" -o walk
 *   ./walk examples/dog/scene.xml
 *
 * On a real robot, replace `read_sensors` and `run_motors` by its SDK's calls.
 */
#include <mujoco/mujoco.h>
#include <stdio.h>

#include "dog.h"

static mjModel *model;
static mjData *data;

/* The model's first 7 positions and 6 velocities are the base's. Its joints follow. */
static void read_sensors(dog_sensors *sensors) {
    mjtNum inverse[4], velocity[3];
    mju_negQuat(inverse, data->qpos + 3);
    mju_rotVecQuat(velocity, data->qvel, inverse);
    for (int i = 0; i < 4; ++i) sensors->quaternion[i] = (float)data->qpos[3 + i];
    for (int i = 0; i < 3; ++i) {
        sensors->angular_velocity[i] = (float)data->qvel[3 + i];
        sensors->linear_velocity[i] = (float)velocity[i]; /* a real robot estimates this */
    }
    for (int i = 0; i < DOG_JOINTS; ++i) {
        sensors->joint_positions[i] = (float)data->qpos[7 + i];
        sensors->joint_velocities[i] = (float)data->qvel[6 + i];
    }
}

/* The motors' drivers run the PD law until the next control step. */
static void run_motors(const float *positions, const float *velocities) {
    const mjtNum end = data->time + 1.0 / DOG_CONTROL_HZ - model->opt.timestep / 2;
    while (data->time < end) {
        for (int i = 0; i < DOG_JOINTS; ++i) {
            const mjtNum torque = dog_kp[i] * (positions[i] - data->qpos[7 + i])
                + dog_kd[i] * (velocities[i] - data->qvel[6 + i]);
            data->qfrc_applied[6 + i] = mju_clip(torque, -dog_torque_limit[i], dog_torque_limit[i]);
        }
        mj_step(model, data);
    }
}

int main(int count, char **arguments) {
    char error[200] = "give the model's file";
    dog_controller controller;
    dog_sensors sensors = {.command = {0.5f, 0, 0}}; /* ahead, at 0.5 m/s */
    float positions[DOG_JOINTS], velocities[DOG_JOINTS];

    model = count == 2 ? mj_loadXML(arguments[1], NULL, error, sizeof error) : NULL;
    if (!model) return fprintf(stderr, "%s\n", error), 2;
    model->opt.disableflags |= mjDSBL_ACTUATION; /* `run_motors` takes the servos' place */
    data = mj_makeData(model);
    mj_resetDataKeyframe(model, data, 0); /* standing, at dog_default_positions */

    if (dog_self_test() != 0) return 1; /* this target computes something else */
    dog_controller_reset(&controller);
    for (int step = 0; step < 10 * DOG_CONTROL_HZ; ++step) {
        read_sensors(&sensors);
        if (dog_check_sensors(&sensors) != 0) return 1; /* a sensor has failed */
        dog_control(&controller, &sensors, positions, velocities);
        run_motors(positions, velocities);
    }
    printf("In 10 s it walked %.1f m.\n", data->qpos[0]);
    return 0;
}
