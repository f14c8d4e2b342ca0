"""Tables in and out: the only code that knows data frames."""
