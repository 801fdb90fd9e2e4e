/* A control loop around an integer header. It uses no floating point.
 *
 *   distill export pretrained:Pendulum-v1 --out pendulum.h --integer \
 *       --set integer.observation_scale=6.103515625e-5,6.103515625e-5,0.001 \
 *       --set integer.action_scale=0.001
 *   cc -O2 -I. examples/control_loop.c -o loop && ./loop
 *
 * The scales are this board's own: a resolver that gives the cosine and sine in 1/16384, a gyro in
 * mrad/s, and a motor driver that takes mN m. On a real board, replace the simulated pendulum below
 * by those drivers, and call `control` from a timer, every 50 ms.
 */
#include <stdio.h>

#include "pendulum.h"

#define ONE 16384

/* Gymnasium's pendulum, hanging almost straight down. */
static int32_t cosine = -16302, sine = 1636, speed = 0;

static void read_sensors(int16_t *obs) {
    obs[0] = (int16_t)cosine, obs[1] = (int16_t)sine, obs[2] = (int16_t)speed;
}

static void drive_motor(int16_t torque) {
    speed += (750 * sine / ONE) + 3 * torque / 20;
    speed = speed < -8000 ? -8000 : speed > 8000 ? 8000 : speed;
    /* Turn by speed * 50 ms, with the series for that angle's cosine and sine. */
    const int32_t angle = speed * ONE / 20000, square = angle * angle / ONE;
    const int32_t c = ONE - square / 2, s = angle - angle * square / (6 * ONE);
    const int32_t x = (cosine * c - sine * s) / ONE, y = (sine * c + cosine * s) / ONE;
    const int32_t correction = (3 * ONE - (x * x + y * y) / ONE) / 2; /* back to length 1 */
    cosine = x * correction / ONE, sine = y * correction / ONE;
}

static void control(void) {
    int16_t obs[PENDULUM_OBS_SIZE], action[PENDULUM_ACTION_SIZE];
    read_sensors(obs);
    pendulum_act_int(obs, action);
    drive_motor(action[0]);
}

int main(void) {
    if (pendulum_self_test() != 0) return 1; /* this target computes something else */
    for (int step = 0; step < 200; ++step) control();
    printf("After 10 s the pendulum is %s.\n", cosine > ONE * 95 / 100 ? "upright" : "down");
    return 0;
}
