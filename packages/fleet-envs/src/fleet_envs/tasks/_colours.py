"""The colours of every drawing of a task."""

FLOOR, INK, BLUE, ORANGE, RED = "#f4f5f7", "#22252a", "#2a6fbb", "#e69f00", "#c8372d"
