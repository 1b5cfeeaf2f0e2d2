"""Rewrites textbook formulas as they are built, so that they neither overflow nor cancel.

A value that comes from `exp` can be written s·e^m. That form is built only when an operation
gains from it, and before differentiation, so gradients of every order are stable too.

structure   recognises shapes of graph, such as a shift by the maximum
traits      says cheaply which nodes have a form, and what it is good for
algebra     is arithmetic on forms
forms       derives a node's form from its operation
neighbours  has the patterns next to 1, which cancel though they do not overflow
ranking     orders values that are out of range
roots       differentiates the root of a sum of squares at zero
rewrites    replaces the operations that gain
saved_forms lets a form outlive the evaluation of its node
"""
