"""From raw cells to the small integer codes that terms look up."""
