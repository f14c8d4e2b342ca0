"""Model files.

`files` picks a format and handles paths. Each format's module turns text into a model and back; the readers
share the tokenizer (`_kernels.scanner`) and `assembly`, and the writers share `spelling`.
"""
