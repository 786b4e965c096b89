"""Fitting on plain arrays, with scikit-learn and scipy. The daemon never imports this.

The four names here are scikit-learn regressors.
"""

from estimand.estimators.gpr import GPR
from estimand.estimators.pls import PLS
from estimand.estimators.rbf_wpls import RBFWPLS
from estimand.estimators.rvm import RVM

__all__ = ["GPR", "PLS", "RBFWPLS", "RVM"]
