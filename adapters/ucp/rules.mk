# In a folder of its own, where it shadows UCX only for a program that is pointed there.
LIBUCP := $(STAGE)/lib/tagwire/ucx/libucp.so.0

all: $(LIBUCP)

$(RELEASE)/libucp.so: cargo ;

# `tagwire run` preloads it by the second name where its path has a space.
$(LIBUCP): $(RELEASE)/libucp.so
	install -D $< $@
	ln -sf $(@F) $(@D)/libtagwire-ucp.so
