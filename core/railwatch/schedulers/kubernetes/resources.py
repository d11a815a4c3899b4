"""Our own slim nodes and pods, as resources that lightkube can list, watch and patch."""

from lightkube.core import resource
from lightkube.resources import core_v1

from railwatch.schedulers.kubernetes.objects import NodeObject, PodObject


class Node(resource.GlobalResource, NodeObject):
    _api_info = resource.api_info(core_v1.Node)


class NodeStatus(resource.GlobalSubResource, NodeObject):
    _api_info = resource.api_info(core_v1.NodeStatus)


class Pod(resource.NamespacedResourceG, PodObject):
    _api_info = resource.api_info(core_v1.Pod)
