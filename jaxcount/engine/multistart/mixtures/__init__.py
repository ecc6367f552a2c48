"""The search of finite mixtures."""
