"""Rewrites textbook formulas as they are built, so that they neither overflow nor cancel.

A value that comes from `exp`, a power or a long product can be written s·e^m. That form is built
only when an operation gains from it, and before differentiation, so gradients of every order are
stable too.

structure   recognises shapes of graph, such as a shift by the maximum
traits      says cheaply which nodes have a form, and what it is good for
algebra     is arithmetic on forms
optimistic  has the matrix product and the running sum, which try a quick way first
forms       derives a node's form from its operation
chains      finds long products of ordinary numbers, which have forms too
complements writes 1 - p without the subtraction
neighbours  has the logarithms next to 1 and the quotients next to 0
ranking     orders values that are out of range
roots       keeps the root of a sum of squares in range, and differentiates it at zero
rewrites    replaces the operations that gain
saved_forms lets a form outlive the evaluation of its node
"""
