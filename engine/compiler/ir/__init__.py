"""The form that every program is compiled through, with its builder, printer and checker."""
