"""Following calls: a transform runs a converted copy of the user's function, and of the Python code that it calls.

NumPy's protocols do not see `np.zeros`, `math.exp`, `float` or `plain[traced]`. Converted code asks `runtime` about
every call, operator and access, so that these can be served too. Conversion is syntax only: each decision is made at
run time, from the values, and where no traced value is involved the code does just what it did.
"""
