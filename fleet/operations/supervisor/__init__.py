"""Keeping a fleet as it was asked to be.

`scene` looks. `staffing`, `alerts` and `timetable` decide, as pure functions of a scene.
`repairs`, `runs` and `delivery` act, and `loop` ties them together.
"""
