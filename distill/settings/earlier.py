"""What a stored run did, where it is older than a setting whose default does something else."""

from distill.settings.schema import Table

EARLIER_DEFAULTS: Table = {"eval.floor": "random"}
