"""What a traced function is given in place of numbers, arrays and lists."""
