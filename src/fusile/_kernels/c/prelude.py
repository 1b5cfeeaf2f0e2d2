"""CUDA's functions that C's library lacks. A kernel that names one gets this before its code."""

_DOUBLE = """
double __erfcx(double x) {
    if (x < 25) return exp(x * x) * erfc(x);
    double u = 0.5 / (x * x);  // the asymptotic series
    double series = 1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u * (1 - 11 * u)))));
    return series * M_2_SQRTPI / (2 * x);
}
// Newton's method on log(erfc(x)), which is concave, so that any start will do.
double __erfcinv_step(double x, double log_p) {
    double scaled = __erfcx(x);
    return x + (log(scaled) - x * x - log_p) * scaled / M_2_SQRTPI;
}
double __erfcinv(double p) {
    double log_p = log(p > 1 ? 2 - p : p), x = sqrt(0.1 - log_p);
    x = __erfcinv_step(__erfcinv_step(__erfcinv_step(x, log_p), log_p), log_p);
    x = __erfcinv_step(__erfcinv_step(x, log_p), log_p);
    return (p > 1 ? -1 : 1) * (p == 0 || p == 2 ? HUGE_VAL : x);
}
double __erfinv(double y) {
    double x = y < 0 ? -__erfcinv(1 + y) : __erfcinv(1 - y);
    if (fabs(y) < 1e-9) return y / M_2_SQRTPI;
    return fabs(y) < 0.5 ? x - (erf(x) - y) * exp(x * x) / M_2_SQRTPI : x;  // 1 - y was rounded
}
double __normcdfinv(double p) { return -M_SQRT2 * __erfcinv(2 * p); }
"""
_OVERLOADS = """
double NAME(double x) { return __NAME(x); }
float NAME(float x) { return __NAME(x); }
float NAMEf(float x) { return __NAME(x); }
"""
_PLAIN = ("erfcx", "erfcinv", "erfinv", "normcdfinv")

NAMES = {name + suffix for name in _PLAIN for suffix in ("", "f")}
SOURCE = _DOUBLE + "".join(_OVERLOADS.replace("NAME", name) for name in _PLAIN)
