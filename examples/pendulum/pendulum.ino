/* An Arduino Uno swings a pendulum up and balances it.
 *
 *   distill student --teacher pretrained:Pendulum-v1 --hidden 32,32 --out runs/pendulum
 *   distill export runs/pendulum --out examples/pendulum/pendulum.h --integer \
 *       --set integer.observation_scale=0.0001,0.0001,0.001 --set integer.action_scale=0.001
 *
 * With those scales the policy takes the cosine and sine in 1/10,000 and the speed in mrad/s, and
 * gives the torque in mN m. It was trained on Gymnasium's pendulum, a rod of 1 kg and 1 m with a
 * motor of 2 N m. For another one, train on a model of that.
 *
 * Wiring: a quadrature encoder on pins 2 and 3, and a motor driver with its direction on pin 8 and
 * its PWM on pin 9. A positive torque must turn the way that the encoder counts up. Switch on with
 * the pendulum hanging still.
 */
#include "pendulum.h"

const int ENCODER_A = 2, ENCODER_B = 3, DIRECTION = 8, POWER = 9;
const float RADIANS_PER_COUNT = 2 * PI / 2000;
const long FULL_TORQUE = 2000; // mN m, at a PWM of 255
const unsigned long PERIOD = 50000; // microseconds: the step of the environment

volatile long counts;
long last_counts;
unsigned long last_time;

void count() { counts += digitalRead(ENCODER_A) == digitalRead(ENCODER_B) ? 1 : -1; }

void setup() {
  Serial.begin(115200);
  pinMode(DIRECTION, OUTPUT);
  pinMode(POWER, OUTPUT);
  if (pendulum_self_test() != 0) {
    Serial.println(F("The self-test failed, so the motor stays off."));
    while (true) {}
  }
  Serial.println(F("The self-test passed."));
  pinMode(ENCODER_A, INPUT_PULLUP);
  pinMode(ENCODER_B, INPUT_PULLUP);
  attachInterrupt(digitalPinToInterrupt(ENCODER_A), count, CHANGE);
  last_time = micros();
}

void loop() {
  if (micros() - last_time < PERIOD) return;
  last_time += PERIOD;

  noInterrupts();
  const long now = counts;
  interrupts();
  const float angle = PI + RADIANS_PER_COUNT * now; // 0 is upright
  const float speed = RADIANS_PER_COUNT * (now - last_counts) * (1e6 / PERIOD);
  last_counts = now;

  const int16_t obs[PENDULUM_OBS_SIZE] = {
    (int16_t)(10000 * cos(angle)),
    (int16_t)(10000 * sin(angle)),
    (int16_t)constrain(1000 * speed, -8000, 8000),
  };
  int16_t torque[PENDULUM_ACTION_SIZE];
  pendulum_act_int(obs, torque);

  digitalWrite(DIRECTION, torque[0] > 0);
  analogWrite(POWER, labs(torque[0]) * 255 / FULL_TORQUE);
}
