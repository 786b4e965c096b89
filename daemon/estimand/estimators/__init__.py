"""Fitting on plain arrays, with scikit-learn and scipy. The daemon never imports this."""
