"""The CiA 402 modes of operation. Each plans trajectories from objects and controlword bits."""
