-- Take a lock if it is free, or only see who has it.
-- KEYS: lock
-- ARGV: the caller's token and the seconds to hold it, or none
-- Returns the token that held it, or nil if it was free.
-- include clock
-- include locking
local holder = holder_of(KEYS[1])
if not holder and ARGV[1] then hold(KEYS[1], ARGV[1], ARGV[2]) end
return holder
