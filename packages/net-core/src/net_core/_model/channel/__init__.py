"""From a pose to a link budget: path loss, shadowing, fading, obstacles, maps and attachment."""
