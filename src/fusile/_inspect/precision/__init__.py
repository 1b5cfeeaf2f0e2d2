"""`check_precision`: runs a formula beside a wider type, and finds where it loses digits.

check     the function itself
tracing   the graph of a call and of its gradients, with the user's lines
widening  each op in the wider type
shadow    runs a graph in both types, and keeps every value
accuracy  which differences between the two count as lost digits
blame     follows a wrong element back to the op that spoilt it
report    what the user gets
"""
