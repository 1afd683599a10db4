"""`fairbios.study`, `fairbios.build` and `fairbios.compare`, and the objects that they return."""
