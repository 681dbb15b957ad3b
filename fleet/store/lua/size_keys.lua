-- Size up keys of any type, in constant time for each.
-- KEYS: any
-- Returns {type, entries} for each.
-- include size
local sizes = {}
for i, key in ipairs(KEYS) do sizes[i] = {type_and_size(key)} end
return sizes
