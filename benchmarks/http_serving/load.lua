-- The wrk script of load.py, for one thread. Its arguments are a file of requests, a file for the
-- responses, and the requests per second, where 0 sends each request as soon as possible.
local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds; long nanoseconds; } timespec;
  int clock_gettime(int clock, timespec *time);
]])
local CLOCK_MONOTONIC = 1
local clock = ffi.new("timespec")

local function get_milliseconds()
  ffi.C.clock_gettime(CLOCK_MONOTONIC, clock)
  return tonumber(clock.seconds) * 1e3 + tonumber(clock.nanoseconds) / 1e6
end

local requests = {}
local request_index = 0
local responses_file, worker_thread, send_time
late_count = 0 -- global, so that `done` can read it from the thread

function setup(thread)
  worker_thread = thread
end

function init(arguments)
  for line in io.lines(arguments[1]) do
    local path, body = line:match("^(.-)\t(.*)$")
    if body == "" then
      requests[#requests + 1] = wrk.format("GET", path, {})
    else
      requests[#requests + 1] = wrk.format("POST", path, { ["Content-Type"] = "application/json" }, body)
    end
  end
  responses_file = assert(io.open(arguments[2], "w"))
  local rate = tonumber(arguments[3])
  if rate > 0 then
    -- Each idle connection takes the next time of one fixed schedule, so a slow response delays no
    -- other request. The loop is open as long as a connection is idle; `late_count` shows if not.
    function delay()
      local now = get_milliseconds()
      send_time = (send_time or now) + 1000 / rate
      if send_time < now then
        late_count = late_count + 1
      end
      return math.max(0, math.floor(send_time - now + 0.5))
    end
  end
end

function request()
  request_index = request_index % #requests + 1
  return requests[request_index]
end

function response(status, _, body)
  responses_file:write(status, "\t", ((body or ""):gsub("\n", "")), "\n")
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"seconds": %f, "response_count": %d, "socket_error_count": %d, "late_count": %d, '
      .. '"p50_milliseconds": %f, "p99_milliseconds": %f, "max_milliseconds": %f}',
    summary.duration / 1e6, summary.requests,
    errors.connect + errors.read + errors.write + errors.timeout, worker_thread:get("late_count"),
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, latency.max / 1e3
  ))
end
