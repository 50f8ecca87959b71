"""Pure: agents, fitness windows, the gate, Phi and U_SIS."""
