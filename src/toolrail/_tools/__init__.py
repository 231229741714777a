"""Tools as the developer declares them: options, specs and the registry."""
