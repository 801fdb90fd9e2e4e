/* A policy for Reacher-v5, exported by distill. It allocates nothing, and calls no library.
 * (Without -ffreestanding, a compiler may itself turn a loop into memcpy or memset.)
 *
 * obs is the raw observation, Box(10), as 10 numbers.
 *
 * policy_act_int uses no floating point. It takes each element of obs in units of its scale: an
 * int16_t of n stands for n * scale. Saturate a reading that does not fit; any values are safe.
 *   element  scale            so its range is
 *         0  0.00024414062    +/- 7.99976
 *         1  0.00024414062    +/- 7.99976
 *         2  0.00024414062    +/- 7.99976
 *         3  0.00024414062    +/- 7.99976
 *         4  3.0517578e-05    +/- 0.999969
 *         5  6.1035156e-05    +/- 1.99994
 *         6  0.001953125      +/- 63.998
 *         7  0.001953125      +/- 63.998
 *         8  6.1035156e-05    +/- 1.99994
 *         9  6.1035156e-05    +/- 1.99994
 * It gives each element of action in the same way:
 *   element  scale            lowest and highest n
 *         0  6.1035156e-05    -16384 to 16384
 *         1  6.1035156e-05    -16384 to 16384
 * policy_act converts from floats and back, around it. The linker drops that if it is unused.
 *
 * policy_self_test() returns 0 if this target computes the actions that it should.
 *
 * An element of a float obs is invalid if it is NaN, infinite, or 1e+30 or more in magnitude.
 * policy_act uses that element's training mean instead (0 if the policy has no statistics), and
 * policy_check_obs(obs) returns how many are invalid.
 * So the action is always finite and within its bounds.
 */
#ifdef POLICY_POLICY_H
#if !defined(POLICY_POLICY_CHECKSUM) || POLICY_POLICY_CHECKSUM != 0x09b05ffdu
#error "Another policy already uses the prefix POLICY. Export one of them again with --name."
#endif
#else
#define POLICY_POLICY_H
#define POLICY_POLICY_CHECKSUM 0x09b05ffdu /* tells this header from another of the same name */

#include <stdint.h>

#define POLICY_OBS_SIZE 10
#define POLICY_ACTION_SIZE 2

/* Define this as nothing, in one source file, to give the functions external linkage. */
#ifndef POLICY_API
#define POLICY_API static inline
#endif

/* One copy serves every layer, which saves flash. */
#ifdef __GNUC__
#define POLICY_SHARED static __attribute__((noinline, unused))
#else
#define POLICY_SHARED static
#endif

/* Arm's dual multiply-accumulate gives the same bits as the portable code. Define
 * POLICY_PORTABLE to do without it. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && defined(__THUMBEL__) && \
    !defined(POLICY_PORTABLE)
#define POLICY_DUAL_MAC
#define POLICY_ALIGNED __attribute__((aligned(4)))
#else
#define POLICY_ALIGNED
#endif

/* What 1 stands for, in each element of obs and of action. */
#define POLICY_OBS_SCALES { 0.00024414062f, 0.00024414062f, 0.00024414062f, 0.00024414062f, 3.0517578e-05f, \
    6.1035156e-05f, 0.001953125f, 0.001953125f, 6.1035156e-05f, 6.1035156e-05f }
#define POLICY_ACTION_SCALES { 6.1035156e-05f, 6.1035156e-05f }

/* Tests the bits, since -ffast-math removes isnan and isinf. The constant is 1e+30f. */
static inline int policy_is_invalid(const float *x) {
    union { float value; uint32_t bits; } both;
    both.value = *x;
    return (both.bits & 0x7fffffffu) >= 0x7149f2cau;
}

static inline float policy_valid_or(const float *x, float fallback) {
    return policy_is_invalid(x) ? fallback : *x;
}

static inline float policy_clip(float x, float low, float high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

/* To the nearest int16_t. */
static inline int16_t policy_to_int16(float x) {
    x = policy_clip(x, -32768.0f, 32767.0f);
    return (int16_t)(x < 0.0f ? x - 0.5f : x + 0.5f);
}

static inline int32_t policy_clamp(int32_t x, int32_t low, int32_t high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

static inline int16_t policy_saturate(int32_t x) {
#ifdef POLICY_DUAL_MAC
    __asm__("ssat %0, #16, %1" : "=r"(x) : "r"(x) : "cc");
    return (int16_t)x;
#else
    return (int16_t)policy_clamp(x, -32768, 32767);
#endif
}

/* Interpolates a table that has an entry every 2^step, from -2^reach to 2^reach. */
static inline int32_t policy_lookup(int32_t x, const int16_t *table, int reach, int step) {
    const int32_t end = (int32_t)1 << reach, width = (int32_t)1 << step;
    x = policy_clamp(x, -end, end - 1) + end;
    table += x >> step;
    return table[0] + ((((int32_t)table[1] - table[0]) * (x & (width - 1)) + (width >> 1)) >> step);
}

/* y = saturate((((weights . x + bias) >> shift) * multiplier) >> 5), for `pairs` pairs of outputs
 * and `quads` fours of inputs. For each pair and each four in turn, the weights are the first
 * output's and then the second's, for the inputs 0, 2, 1 and 3. No sum can overflow. */
POLICY_SHARED void policy_dense(const int16_t *x, int quads, const int8_t *w, const int32_t *bias,
                     const uint8_t *scaling, int16_t *y, int pairs) {
    const int16_t *const last = x + 4 * quads;
    do {
        int32_t a = bias[0], b = bias[1];
        const int16_t *v = x;
        do {
#ifdef POLICY_DUAL_MAC
            int32_t first, second, low, high, half;
            __asm__("ldrd %4, %5, [%2], #8\n\tldrd %6, %7, [%3], #8\n\t"
                    "sxtb16 %8, %4\n\tsmlad %0, %8, %6, %0\n\t"
                    "sxtb16 %8, %4, ror #8\n\tsmlad %0, %8, %7, %0\n\t"
                    "sxtb16 %8, %5\n\tsmlad %1, %8, %6, %1\n\t"
                    "sxtb16 %8, %5, ror #8\n\tsmlad %1, %8, %7, %1"
                    : "+r"(a), "+r"(b), "+r"(w), "+r"(v), "=&r"(first), "=&r"(second), "=&r"(low),
                      "=&r"(high), "=&r"(half)
                    :
                    : "cc", "memory");
#else
            int32_t one = v[0];
            a += one * w[0], b += one * w[4], one = v[1];
            a += one * w[2], b += one * w[6], one = v[2];
            a += one * w[1], b += one * w[5], one = v[3];
            a += one * w[3], b += one * w[7];
            w += 8, v += 4;
#endif
        } while (v != last);
        y[0] = policy_saturate(((a >> scaling[0]) * scaling[1]) >> 5);
        y[1] = policy_saturate(((b >> scaling[2]) * scaling[3]) >> 5);
        bias += 2, scaling += 4, y += 2;
    } while (--pairs);
}

static const int16_t policy_gain0[10] = {
    22386, 16469, 21547, 21955, 18988, 30524, 23205, 20454, 25258, 29762
};
static const int32_t policy_offset1[10] = {
    -46849783, 1729415, -14231219, 8816850, -3831219, 11985615, -2760012, 8097364, -19874710,
    -5300824
};
static const int8_t policy_weights2[48] POLICY_ALIGNED = {
    -56, -1, 52, 87, 8, 58, -57, -67, 3, 122, 63, 30, 16, -125, -118, -74, 14, 0, -102, 0, -103,
    0, 49, 0, 97, -35, 11, -72, 0, 0, 0, 0, -69, -123, -39, -47, 0, 0, 0, 0, 20, 0, -20, 0, 0,
    0, 0, 0
};
static const int32_t policy_bias3[4] = {
    -105538, -54357, 782329, 0
};
static const uint8_t policy_scaling4[8] = {
    6, 18, 7, 32, 7, 17, 0, 0
};
static const int16_t policy_table5[129] = {
    -32746, -32743, -32740, -32736, -32732, -32727, -32721, -32715, -32708, -32700, -32691,
    -32681, -32670, -32657, -32642, -32625, -32606, -32584, -32560, -32532, -32501, -32466,
    -32426, -32381, -32329, -32271, -32206, -32132, -32048, -31953, -31846, -31726, -31589,
    -31435, -31262, -31067, -30847, -30600, -30322, -30010, -29660, -29268, -28830, -28341,
    -27797, -27191, -26519, -25776, -24956, -24054, -23066, -21986, -20813, -19542, -18173,
    -16706, -15143, -13486, -11743, -9919, -8025, -6073, -4075, -2045, 0, 2045, 4075, 6073,
    8025, 9919, 11743, 13486, 15143, 16706, 18173, 19542, 20813, 21986, 23066, 24054, 24956,
    25776, 26519, 27191, 27797, 28341, 28830, 29268, 29660, 30010, 30322, 30600, 30847, 31067,
    31262, 31435, 31589, 31726, 31846, 31953, 32048, 32132, 32206, 32271, 32329, 32381, 32426,
    32466, 32501, 32532, 32560, 32584, 32606, 32625, 32642, 32657, 32670, 32681, 32691, 32700,
    32708, 32715, 32721, 32727, 32732, 32736, 32740, 32743, 32746
};
static const int8_t policy_weights6[8] POLICY_ALIGNED = {
    114, 125, 72, 0, 124, 93, 88, 0
};
static const int32_t policy_bias7[2] = {
    -1705684, -1244474
};
static const uint8_t policy_scaling8[4] = {
    9, 25, 9, 23
};

/* The number of invalid elements in obs: 0 for a good observation. */
POLICY_API int policy_check_obs(const float *obs) {
    int invalid = 0;
    for (int i = 0; i < 10; ++i) invalid += policy_is_invalid(obs + i);
    return invalid;
}

POLICY_API void policy_act_int(const int16_t *obs, int16_t *action) {
    int16_t x0[12] POLICY_ALIGNED;
    for (int i = 10; i < 12; ++i) x0[i] = 0;
    for (int i = 0; i < 10; ++i) x0[i] = policy_saturate(((int32_t)obs[i] * policy_gain0[i] + policy_offset1[i]) >> (14));
    int16_t x3[4] POLICY_ALIGNED;
    for (int i = 3; i < 4; ++i) x3[i] = 0;
    policy_dense(x0, 3, policy_weights2, policy_bias3, policy_scaling4, x3, 2);
    for (int i = 0; i < 3; ++i) x3[i] = (int16_t)policy_lookup(x3[i], policy_table5, 14, 8);
    int16_t x7[4] POLICY_ALIGNED;
    for (int i = 2; i < 4; ++i) x7[i] = 0;
    policy_dense(x3, 1, policy_weights6, policy_bias7, policy_scaling8, x7, 1);
    for (int i = 0; i < 2; ++i) action[i] = (int16_t)policy_clamp(policy_saturate(((int32_t)x7[i] * (16384) + (8192)) >> (14)), (-16384), (16384));
}

POLICY_API void policy_act(const float *obs, float *action) {
    static const float per_unit[10] = {
        4096.0f, 4096.0f, 4096.0f, 4096.0f, 32768.0f, 16384.0f, 512.0f, 512.0f, 16384.0f, 16384.0f
    };
    static const float means[10] = {
        0.5110308f, -0.025515843f, 0.16134119f, -0.09795269f, 0.006170714f, -0.023949806f,
        0.23299499f, -0.77242416f, 0.048046403f, 0.010887595f
    };
    static const float scales[2] = POLICY_ACTION_SCALES;
    int16_t result[2];
    int16_t whole[10];
    for (int i = 0; i < 10; ++i) whole[i] = policy_to_int16(policy_valid_or(obs + i, means[i]) * per_unit[i]);
    policy_act_int(whole, result);
    for (int i = 0; i < 2; ++i) action[i] = scales[i] * (float)result[i];
}

/* The number of embedded examples that come out wrong. */
POLICY_API int policy_self_test(void) {
    static const int16_t observations[80] = {
        -2079, -606, 3529, 4051, -5557, 779, -15, 705, 547, -502, 2811, -3870, -2979, -1342, -219,
        -1639, 472, -1509, -364, 1281, 1246, 3728, 3902, -1696, -5051, -279, -863, -3400, 4234,
        3175, 4095, 4096, 72, -33, -1275, -2495, -450, -582, 4078, 2541, 4051, 4057, 603, 565, 4222,
        1568, 1215, 898, 1238, -819, 2650, -4064, -3123, -511, 133, -1253, -28, 245, -335, 1222,
        -3526, -4055, -2085, -576, -4319, -932, -2879, 1, 2156, 1224, 32767, -32768, -32768, 32767,
        -32768, -32768, 32767, -32768, -32768, 32767
    };
    static const int16_t expected[16] = {
        -162, 277, 7, -407, -1408, -2220, -2893, -3920, 1073, 882, -998, -1395, -767, -1216, 1382,
        761
    };
    int wrong = 0;
    for (int n = 0; n < 8; ++n) {
        int16_t action[2];
        int agrees = 1;
        policy_act_int(observations + 10 * n, action);
        for (int j = 0; j < 2; ++j)
            agrees &= action[j] == expected[2 * n + j];
        wrong += !agrees;
    }
    return wrong;
}

#endif
