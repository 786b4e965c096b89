from tests.support.daemon import live, models, plant, site  # noqa: F401
