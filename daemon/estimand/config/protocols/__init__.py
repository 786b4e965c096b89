"""Each protocol's config classes. They lie below `links`, so that reading a config loads no network library."""
