/* Python's arithmetic on sizes. Where Python would raise, or leave 64 bits, these set `fault`. */

#include <math.h>
#include <stdint.h>

static inline int64_t add(int *fault, int64_t a, int64_t b) {
    *fault |= __builtin_add_overflow(a, b, &a);
    return a;
}

static inline int64_t multiply(int *fault, int64_t a, int64_t b) {
    *fault |= __builtin_mul_overflow(a, b, &a);
    return a;
}

static inline int64_t floor_divide(int *fault, int64_t a, int64_t b) {
    if (b == 0) return *fault = 1;
    if (b == -1) return multiply(fault, a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline int64_t power(int *fault, int64_t a, int64_t b) {
    int64_t result = 1;
    for (; b > 0 && !*fault; b >>= 1) {
        if (b & 1) result = multiply(fault, result, a);
        if (b > 1) a = multiply(fault, a, a);
    }
    return result;
}

static inline double real_divide(int *fault, double a, double b) {
    *fault |= b == 0;
    return a / b;
}

static inline double real_remainder(int *fault, double a, double b) {
    double rest = fmod(a, b);
    *fault |= b == 0;
    return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline double real_floor_divide(int *fault, double a, double b) {
    double quotient = round((a - real_remainder(fault, a, b)) / b);
    return quotient == 0 ? copysign(0, a / b) : quotient;
}

/* The result of one of `math`'s functions, which refuse to leave their domains. */
static inline double in_domain(int *fault, double result, double a, double b) {
    *fault |= isnan(result) ? !isnan(a) && !isnan(b) : isinf(result) && isfinite(a) && isfinite(b);
    return result;
}
