"""Refuse, with a 400, any request that would stop or stall the engine or fill the memory."""
