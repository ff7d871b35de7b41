"""One small script for each stage of dvc.yaml. `ncf upgrade` keeps them up to date."""

from ncf.core.process import prepare_process

prepare_process()
