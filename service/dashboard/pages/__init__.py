"""The dashboard's routes. Each gathers what its template shows."""
