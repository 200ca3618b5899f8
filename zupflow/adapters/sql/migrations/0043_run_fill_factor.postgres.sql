-- Each step rewrites its run's row. With free space in the page, that update is heap-only (HOT),
-- and writes no index entries.
ALTER TABLE runs SET (fillfactor = 70);
