"""The models and their one training loop. Importing them imports torch."""

from bitkin.extras import require

require("torch", "deep", "training this hasher")
