from armpy_core.compat._switching import install_in_worker

install_in_worker(__name__)
