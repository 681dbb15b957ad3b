-- Size a crawl's keys at one instant.
-- KEYS: start URLs, queue, dupefilter, items
-- Returns {type, size} for each.
-- include size
local result = {}
for i, key in ipairs(KEYS) do result[i] = {type_and_size(key)} end
return result
