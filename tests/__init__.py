"""A regular package, as a dependency installs a `tests` that would shadow a namespace one."""
