"""A simulated distillation column, with a controller that can act on the soft sensor."""
