"""Mathematics to be read: one expression tree, written as text, Markdown, LaTeX, MathML or NumPy.

expressions   the tree, and long sums cut to their largest terms
symbolic      a Python function traced into a formula, and its derivative
matrices      shapes and transposes, and NumPy source
blocks        what a document is made of: headings, notes and equations
precision     how many digits a calculator needs
worksheets    a document without its answers, formulas or numbers
writers, latex, mathml   one formula in each format
documents     a list of blocks in each format
"""
