"""Room acoustics: impulse responses, and the renderer that plays a scene through them."""
