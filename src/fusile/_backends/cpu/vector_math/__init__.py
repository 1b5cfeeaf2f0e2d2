"""Elementary functions of float32 and float64 vectors, within 4 ulp over their whole range.

On any one target, a lane's result depends on neither the vector's width nor the other lanes.
"""
