"""The compiler behind `jit`: capture a function as the form, rewrite that, lower it, run it."""
