"""LeNet's and the perceptron's layers for a CPU, with one example in each lane of a vector.

Libraries lay channels along the lanes, and so leave most of them idle in a narrow layer. Here the
examples come in B blocks of L, [K, B, ..., L], and every shape fills them.
"""
