"""What the learners share: their training data, features, samplers, solvers and base classes."""

# Pickles from release 0.1 name the class at this address.
from bitkin.hashers.training.data import TrainingSet as TrainingSet
