workspace(name = "enginesmith")

load("//tools:repositories.bzl", "enginesmith_repositories")

enginesmith_repositories()
