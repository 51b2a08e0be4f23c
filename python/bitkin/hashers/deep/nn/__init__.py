"""The models and their one training loop. Importing them imports torch."""

from bitkin._utils.extras import require

require("torch", "deep", "training this hasher")
