-- Apply the next committed part, in place of a worker that died before it could.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, with `key_types`, and an empty `job`
-- Returns 1 if it applied one. A key of the wrong type prevents that, and `status` reports it.
-- include clock
-- include size
-- include crawl
-- include work
-- include failing
-- include parking
-- include dupefilter
-- include parts
-- include redirects
-- include exclusions
-- include budget
-- include queueing
-- include coverage
-- include results
local filter, part = open_dupefilter(), read_committed_part(call.key_types)
call.key_types[dupefilter] = filter.type
if not part or wrong_type_among(call.key_types) then return 0 end
drop_committed_part() -- A first write that frees memory lets a full Redis run the script.
apply_results(part, filter)
return 1
