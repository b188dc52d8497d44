"""The equations of a network, for the views and the checkers alike.

symbols   notation-independent quantities, and their translation into a notation
rules     the matrix equations of backpropagation
example   one example's z, a, loss and δ, with its numbers
worked    J, Δ, D and the update, with their numbers; any one number of a pass
"""
