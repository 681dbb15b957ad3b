-- Find the type and size of any keys, in constant time for each.
-- KEYS: any
-- ARGV: none
-- Returns {type, number of entries} for each.
-- include size
local sizes = {}
for i, key in ipairs(KEYS) do sizes[i] = {type_and_size(key)} end
return sizes
