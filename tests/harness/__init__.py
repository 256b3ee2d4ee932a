"""Shared test helpers: fake servers, temporary projects and test data builders."""
