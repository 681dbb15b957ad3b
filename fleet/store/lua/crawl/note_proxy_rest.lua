-- Record that a worker rests one of its proxies for a site.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, with those of Rests.note_proxy in politeness.py
-- Returns nothing.
-- include clock
-- include crawl
-- include work
-- include parking
-- include holds
-- include rests
forget_stale_rests()
local rest = read_rest(call.host, call.proxy) or new_rest(call.host, call.proxy)
rest.ends = now + call.wait_ms
save_rest(rest)
